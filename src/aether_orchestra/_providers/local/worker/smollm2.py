"""Converts a SmolLM2 checkpoint to an 8-bit GGUF file, without torch."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from aether_orchestra._core.errors import SetupError
from aether_orchestra._core.messages import Json

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_TURN_START, _TURN_END = "<|im_start|>", "<|im_end|>"


def convert(
    files: Collection[str],
    fetch: Callable[[str], Path],
    target: Path,
    progress: Callable[[float], None],
) -> None:
    """Write `target`. Any other kind of model is refused before its weights are fetched."""
    if missing := [name for name in _FILES if name not in files]:
        raise _refusal(f"it has no {missing[0]}")
    try:
        config = json.loads(fetch("config.json").read_bytes())
        if (kind := config.get("model_type")) != "llama":
            raise _refusal(f"its model type is {kind!r}")
        if config["vocab_size"] != 49152 or any(
            config.get(key) for key in ("rope_scaling", "attention_bias", "mlp_bias")
        ):
            raise _refusal("it is another kind of Llama model")
        tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
        if [tokenizer["model"]["vocab"].get(token) for token in (_TURN_START, _TURN_END)] != [1, 2]:
            raise _refusal("it has another tokenizer")
        writer = gguf.GGUFWriter(target, "llama")
        _add_shape(writer, config)
        _add_tokenizer(writer, config, tokenizer)
        _add_tensors(writer, config, fetch("model.safetensors"), progress)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"its files are damaged ({error!r}); download them again") from None
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _refusal(why: str) -> SetupError:
    return SetupError(
        f"it has no GGUF file, and only SmolLM2 is converted ({why}); "
        "name a GGUF build of the model, often published as ORG/REPO-GGUF"
    )


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_name("SmolLM2")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    # Newer versions of transformers save the base under rope_parameters.
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocab, key=vocab.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    # SmolLM2's own template drops tools without a word.
    writer.add_chat_template(Path(__file__).with_name("chat.jinja").read_text(encoding="utf-8"))


def _add_tensors(
    writer: gguf.GGUFWriter, config: Json, path: Path, progress: Callable[[float], None]
) -> None:
    raw = np.memmap(path, dtype=np.uint8, mode="r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    if start > len(raw):
        raise ValueError(f"{path.name} is not a safetensors file")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for done, (name, info) in enumerate(header.items()):
        progress(done / len(header))
        if (gguf_name := names.get_name(name, try_suffixes=(".weight",))) is None:
            raise _refusal(f"it has a tensor {name}")
        first, last = info["data_offsets"]
        data = _floats(np.asarray(raw[start + first : start + last]), info["dtype"])
        data = data.reshape(info["shape"])
        if count := heads.get(name.split(".")[-2]):
            # transformers keeps rotary pairs in two halves; llama.cpp wants them side by side.
            data = data.reshape(count, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        kind = gguf.GGMLQuantizationType["F32" if data.ndim == 1 else "Q8_0"]
        writer.add_tensor(gguf_name, gguf.quantize(data, kind), raw_dtype=kind)


def _floats(raw: NDArray[Any], dtype: str) -> NDArray[Any]:
    if dtype not in ("BF16", "F16", "F32"):
        raise _refusal(f"its weights are {dtype}")
    return gguf.dequantize(raw, gguf.GGMLQuantizationType[dtype])
