"""Other people's models, each as a module, its ONNX model and inputs, and ways to spoil a node."""

import copy
import types
from typing import NamedTuple

import numpy as np
import onnx
import torch
import torchvision
from onnx import helper, numpy_helper
from torchvision.models.detection.fcos import FCOSHead

SENTENCES = ["A short one.", "This sentence is longer, so that the other has to be padded to it."]


class RealModel(NamedTuple):
    module: torch.nn.Module
    graph: onnx.ModelProto
    inputs: dict


def exported(module, **inputs):
    program = torch.onnx.export(
        module.eval(), tuple(inputs.values()), input_names=list(inputs), verbose=False
    )
    return RealModel(module, program.model_proto, inputs)


def classifier(name):
    """Its weights are random. Its norms get statistics, or activations would die out."""
    module = torchvision.models.get_model(name)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], module)
    return exported(module, x=torch.randn(1, 3, 224, 224))


def resnet18():
    """On an image of noise at several scales, since a trained model expects smooth areas."""
    import safetensors.torch
    from huggingface_hub import hf_hub_download

    module = torchvision.models.resnet18()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    module.load_state_dict(safetensors.torch.load_file(weights))
    scales = (torch.randn(1, 3, n, n) for n in (4, 14, 56, 224))
    image = sum(torch.nn.functional.interpolate(x, 224, mode="bilinear") for x in scales) / 2
    return exported(module, x=image)


class DetectionHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pyramid = torchvision.ops.FeaturePyramidNetwork([64, 128], 256)
        self.head = FCOSHead(256, num_anchors=1, num_classes=20)

    def forward(self, fine, coarse):
        found = self.head(list(self.pyramid({"fine": fine, "coarse": coarse}).values()))
        scores = (found["cls_logits"].sigmoid() * found["bbox_ctrness"].sigmoid()).sqrt()
        return torch.cat([found["bbox_regression"] * 640, scores], -1)


def detection_head():
    fine, coarse = torch.randn(1, 64, 20, 20), torch.randn(1, 128, 10, 10)
    module = DetectionHead()
    for name, x in module.named_parameters():
        if name.endswith("bias") and not x.any():  # Or a norm would undo any change of scale.
            torch.nn.init.normal_(x, std=0.1)
    return exported(module, fine=fine, coarse=coarse)


class FirstOutput(torch.nn.Module):
    def __init__(self, model, **fixed):
        super().__init__()
        self.model, self.fixed = model, fixed

    def forward(self, input_ids, attention_mask, token_type_ids=None):
        inputs = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        return self.model(input_ids, **inputs, **self.fixed)[0]


def minilm():
    import transformers
    from huggingface_hub import hf_hub_download

    twin = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(twin)
    return RealModel(
        FirstOutput(transformers.AutoModel.from_pretrained(twin)),
        onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        dict(tokens(SENTENCES, padding=True, return_tensors="pt")),
    )


class WithCache(torch.nn.Module):
    """A decoder's step, whose cache goes in and out as tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, past):
        import transformers

        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        found = self.model(input_ids, past_key_values=cache, use_cache=True)
        return found.logits, torch.stack([torch.stack([x.keys, x.values]) for x in cache.layers])


def distilgpt2():
    import transformers

    name = "distilbert/distilgpt2"
    module = WithCache(transformers.AutoModelForCausalLM.from_pretrained(name).eval())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[1], return_tensors="pt")
    with torch.no_grad():
        _, past = module(tokens["input_ids"][:, :-4], [])
    return exported(module, input_ids=tokens["input_ids"][:, -4:].clone(), past=past)


class Transcriber(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, features, tokens):
        return self.model(features, decoder_input_ids=tokens, use_cache=False).logits


def whisper_tiny(positions=150):
    """On three seconds of a tone with noise, so with the first tenth of its positions."""
    import transformers

    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    table = model.model.encoder.embed_positions.weight[:positions]
    model.model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(table.clone())
    model.config.max_source_positions = positions
    sound = (torch.arange(320 * positions) / 9).sin() / 4 + torch.randn(320 * positions) / 50
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    tokens = torch.tensor([[50258, 50259, 50359, 50363, 400, 370]])
    features = features[..., : 2 * positions].clone()
    return exported(Transcriber(model), features=features, tokens=tokens)


def deployed(graph, form, inputs):
    """As ONNX Runtime's own tools convert it. They write to the current folder."""
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    graph = copy.deepcopy(graph)
    if form == "float16":
        graph = convert_float_to_float16(graph, keep_io_types=True)
        return graph
    if form == "optimised":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = "deployed.onnx"
        onnxruntime.InferenceSession(graph.SerializeToString(), options)
    elif form == "int8":
        graph.graph.ClearField("value_info")  # The quantiser trips over those that it transposes.
        if any(node.op_type.endswith("Pool") for node in graph.graph.node):
            batches = iter([{name: x.numpy() for name, x in inputs.items()}])
            reader = types.SimpleNamespace(get_next=lambda: next(batches, None))
            quantization.quantize_static(graph, "deployed.onnx", reader, reduce_range=True)
        else:
            # With all 8 bits, ONNX Runtime's sums saturate on a CPU that has no VNNI.
            quantization.quantize_dynamic(graph, "deployed.onnx", ["MatMul"], reduce_range=True)
    return graph if form == "float32" else onnx.load("deployed.onnx")


FORMS = ("float32", "float16", "int8", "optimised")
MODELS = {
    "resnet18": resnet18,
    "mobilenet_v3": lambda: classifier("mobilenet_v3_large"),
    "detection_head": detection_head,
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "whisper_tiny": whisper_tiny,
}


def attribute(node, name):
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), None)


def set_attribute(node, name, value):
    kept = [x for x in node.attribute if x.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def stored(model):
    constants = [x for x in model.graph.node if x.op_type == "Constant"]
    tensors = {x.output[0]: x.attribute[0].t for x in constants}
    return tensors | {x.name: x for x in model.graph.initializer}


OTHER_FUNCTIONS = {"Add": "Sub", "Erf": "Tanh", "Relu": "LeakyRelu", "Tanh": "Softsign"}


def bias_of(node, tensors):
    """The position of that input."""
    positions = {"Add": (0, 1), "Conv": (2,), "Gemm": (2,)}.get(node.op_type, ())
    weights = ((i, tensors.get(node.input[i])) for i in positions if node.input[i:])
    return next((i for i, x in weights if x and len(x.dims) == 1), None)


def possible_changes(model):
    """By kind, the nodes that can take that change."""
    tensors, found = stored(model), {}
    for node in model.graph.node:
        second = tensors.get(node.input[1]) if len(node.input) > 1 else None
        is_tiny = second and not second.dims and 0 < numpy_helper.to_array(second) < 1e-4
        fits = {
            "epsilon": "Normalization" in node.op_type or (node.op_type == "Add" and is_tiny),
            "padding": node.op_type == "Conv" and min(attribute(node, "pads") or [0]) > 0,
            "axis": node.op_type == "Softmax",
            "mode": node.op_type in ("Resize", "Gelu", "MaxPool"),
            "scale": node.op_type in ("Conv", "Gemm", "MatMul") and second,
            "rows": node.op_type in ("Conv", "Gemm", "MatMul") and second,
            "bias": bias_of(node, tensors) is not None,
            "function": node.op_type in OTHER_FUNCTIONS and tensors.keys().isdisjoint(node.input),
        }
        for kind in filter(fits.get, fits):
            found.setdefault(kind, []).append(node.name)
    return found


def changed(model, name, kind):
    model = copy.deepcopy(model)
    node = next(x for x in model.graph.node if x.name == name)

    def change_weight(position, change):
        value = numpy_helper.to_array(stored(model)[node.input[position]])
        value = np.asarray(change(value), value.dtype)
        node.input[position] = "changed"
        model.graph.initializer.append(numpy_helper.from_array(value, "changed"))

    if kind == "scale":
        change_weight(1, lambda x: x * 1.01)
    elif kind == "rows":
        change_weight(1, lambda x: x[[1, 0, *range(2, len(x))]])
    elif kind == "bias":
        change_weight(bias_of(node, stored(model)), lambda x: x * 1.1)
    elif kind == "function":
        node.op_type = OTHER_FUNCTIONS[node.op_type]
    elif node.op_type == "Add":
        change_weight(1, lambda _: 1e-3)
    elif kind == "epsilon":
        set_attribute(node, "epsilon", 1e-3)
    elif kind == "padding":
        before, after = np.reshape(attribute(node, "pads"), (2, -1)).tolist()
        set_attribute(node, "pads", [*before[:-1], before[-1] + 1, *after[:-1], after[-1] - 1])
    elif kind == "axis":
        set_attribute(node, "axis", -2)
    elif node.op_type == "MaxPool":
        node.op_type = "AveragePool"
        kept = [x for x in node.attribute if x.name not in ("storage_order", "dilations")]
        node.ClearField("attribute")
        node.attribute.extend(kept)
    elif node.op_type == "Gelu":
        is_tanh = attribute(node, "approximate") == b"tanh"
        set_attribute(node, "approximate", "none" if is_tanh else "tanh")
    else:
        set_attribute(node, "mode", "linear")
    return model
