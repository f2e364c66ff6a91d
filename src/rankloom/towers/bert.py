"""An ONNX graph for a BERT-style encoder that has safetensors weights alone, as fine-tuned ones do."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors import deserialize

from rankloom._errors import InputError

_FAMILIES = "bert", "roberta", "xlm-roberta"
_FUSED = "com.microsoft"  # ONNX Runtime's own operators
_FLOAT_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


def build_graph(weights_file: Path, config: dict[str, Any]) -> bytes:
    """input_ids and attention_mask (texts, tokens), padded on the right -> states (texts, tokens, width)."""
    family = config.get("model_type")
    is_usual = (
        config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )
    if family not in _FAMILIES or not is_usual:
        raise InputError(
            f"{weights_file.parent} has no ONNX weights, and only plain {', '.join(_FAMILIES)} models are "
            f"converted here; this one is {family}. Export it with `optimum-cli export onnx`."
        )
    weights = _read_weights(weights_file)
    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(np.ascontiguousarray(array), f"constant{len(constants)}"))
        return constants[-1].name

    def apply(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in inputs]
        nodes.append(helper.make_node(operator, names, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_and_normalise(first: str, second: str, norm: str, *bias: np.ndarray) -> str:
        scale, shift = weights[f"{norm}.LayerNorm.weight"], weights[f"{norm}.LayerNorm.bias"]
        epsilon = config.get("layer_norm_eps", 1e-12)
        return apply(
            "SkipLayerNormalization", first, second, scale, shift, *bias, domain=_FUSED, epsilon=epsilon
        )

    def project_back(inner: str, residual: str, name: str) -> str:
        projected = apply("MatMul", inner, weights[f"{name}.dense.weight"].T)
        return add_and_normalise(projected, residual, name, weights[f"{name}.dense.bias"])

    # RoBERTa numbers positions from just past its padding token.
    first_position = 0 if family == "bert" else config.get("pad_token_id", 1) + 1
    places = weights["embeddings.position_embeddings.weight"][first_position:]
    places = places + weights["embeddings.token_type_embeddings.weight"][0]
    words = apply("Gather", weights["embeddings.word_embeddings.weight"], "input_ids")
    states = add_and_normalise(words, apply("Gather", places, "position_ids"), "embeddings")
    mask = apply("Cast", "attention_mask", to=TensorProto.INT32)
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        joined = [
            np.concatenate(
                [weights[f"{layer}.attention.self.{role}.{part}"] for role in ("query", "key", "value")]
            ).T
            for part in ("weight", "bias")
        ]
        attended = apply(
            "Attention", states, *joined, mask, domain=_FUSED, num_heads=config["num_attention_heads"]
        )
        states = project_back(attended, states, f"{layer}.attention.output")
        widened = apply("MatMul", states, weights[f"{layer}.intermediate.dense.weight"].T)
        widened = apply("BiasGelu", widened, weights[f"{layer}.intermediate.dense.bias"], domain=_FUSED)
        states = project_back(widened, states, f"{layer}.output")

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "tokens"])
        for name in ("input_ids", "attention_mask", "position_ids")
    ]
    output = helper.make_tensor_value_info(
        states, TensorProto.FLOAT, ["texts", "tokens", config["hidden_size"]]
    )
    operators = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
    graph = helper.make_graph(nodes, family, inputs, [output], constants)
    return helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString()


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    """As float32, by their usual names. Older files call a layer norm's weight and bias gamma and beta."""
    weights = {}
    for name, tensor in deserialize(path.read_bytes()):
        if tensor["dtype"] == "BF16":  # The upper half of a float32. NumPy has no such type.
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _FLOAT_TYPES:
            values = np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]]).astype(np.float32)
        elif name.endswith("_ids"):  # Constant inputs that some files include.
            continue
        else:
            raise InputError(
                f"{path} holds `{name}` as {tensor['dtype']}, and quantised weights are not converted here. "
                "Use the model's float weights, or an ONNX export."
            )
        usual = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
            "LayerNorm.beta", "LayerNorm.bias"
        )
        weights[usual.removeprefix("bert.").removeprefix("roberta.")] = values.reshape(tensor["shape"])
    return weights
