"""Reading and writing models.

`reading` and `writing` lead the way, and `handover` passes a model to a runtime. Below them:

    storage, content, diagnosis   any file: atomic writes, gzip, encodings, what it really is
    wire, text, arrays            the binary and text forms of a model, and files of arrays
    conversion, protos, copying   between protobuf and onnx-ir, and from one model to its copy
    checks, ordering, calls       what must hold of a model, its order of nodes and its functions
    weights, external             stored tensors, inside the model or beside it
    spilling                      the weights of a large single file, for a runtime to map
    metadata                      what onnxloom records in a model
    mending                       reading a model whose names or imports are wrong
    fingerprint                   telling one model from another
"""

from interchange.files.handover import hand_over, open_with
from interchange.files.reading import ModelLike, as_model, load
from interchange.files.storage import atomic, atomic_folder
from interchange.files.writing import save, to_proto

__all__ = [
    "ModelLike",
    "as_model",
    "atomic",
    "atomic_folder",
    "hand_over",
    "load",
    "open_with",
    "save",
    "to_proto",
]
