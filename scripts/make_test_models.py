# /// script
# dependencies = ["gguf==0.19.0", "huggingface-hub==2.9.0", "numpy"]
# ///
"""make_test_models.py FOLDER: fetches SmolLM2 and writes it for llama.cpp, whole and cut to its first layer.

llama.cpp's own converter needs PyTorch, which is several times the size of all else that the tests fetch.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from huggingface_hub import snapshot_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
CONTEXT_TOKENS = 65536  # more than it was trained on, so that the server takes an agent's prompt


def write_model(source: Path, target: Path, layers: int | None = None) -> None:
    config = json.loads((source / "config.json").read_bytes())
    layers = layers or config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    with gguf.SafetensorsLocal(source / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            if not (new_name := names.get_name(name, try_suffixes=[".weight"])):
                continue  # of a layer that is left out
            weights = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType.BF16).reshape(tensor.shape)
            if count := heads.get(name.split(".")[-2]):
                weights = pair_rotated_rows(weights, count)
            kind = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = {token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in range(len(tokens))])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def pair_rotated_rows(weights: np.ndarray, heads: int) -> np.ndarray:
    """Transformers rotates each row of a head's first half with one of its second; llama.cpp rotates neighbours."""
    halves = np.arange(len(weights)).reshape(heads, 2, -1)
    return weights[halves.transpose(0, 2, 1).ravel()]


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    with TemporaryDirectory(dir=folder) as download:
        source = Path(snapshot_download(REPOSITORY, allow_patterns=FILES, local_dir=download))
        write_model(source, folder / "whole.gguf")
        write_model(source, folder / "one-layer.gguf", layers=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
