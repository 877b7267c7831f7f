"""What each input and output of a model means.

signature     weighs the evidence, and answers
facts         what can be said, and how it is given or declared
roles, masks  what the readers of an input show it to be
axes          which axes are the batch and time
state         which output feeds which input at the next step
streaming     the framing that a file declares
timing        when the results of a streaming form come out
recognition   that of published models which declare none
"""

from interchange.signatures.facts import Evidence, Overrides, Polarity, Role, signature_metadata
from interchange.signatures.signature import Meaning, Signature, signature

__all__ = [
    "Evidence",
    "Meaning",
    "Overrides",
    "Polarity",
    "Role",
    "Signature",
    "signature",
    "signature_metadata",
]
