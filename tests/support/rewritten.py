"""Models as onnxruntime's own optimisers and quantisers rewrite them."""

import onnx
import onnxruntime


def optimized(source, target, level="EXTENDED"):
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(target)
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])


def fused(source, target, model_type, heads, width, **choices):
    """The fusions of `onnxruntime.transformers`, with `choices` set on its `FusionOptions`."""
    from onnxruntime.transformers import optimizer
    from onnxruntime.transformers.fusion_options import FusionOptions

    options = FusionOptions(model_type)
    vars(options).update(choices)
    model = optimizer.optimize_model(str(source), model_type, heads, width, options, opt_level=0)
    model.save_model_to_file(str(target))


def dynamically_quantized(source, target, **settings):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, **settings)


def statically_quantized(source, target, feeds, layout="QOperator", **settings):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        samples = iter([feeds])

        def get_next(self):
            return next(self.samples, None)

    settings = {"activation_type": quantization.QuantType.QUInt8} | settings
    # A model in memory keeps the quantiser from writing beside the source.
    model = onnx.load(source)
    quantization.quantize_static(
        model, target, Reader(), quantization.QuantFormat[layout], **settings
    )


def block_quantized(source, target, **settings):
    """Weights in blocks of four bits, unless `bits` says otherwise."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), **settings)
    quantizer.process()
    onnx.save(quantizer.model.model, target)
