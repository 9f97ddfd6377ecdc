"""Round the matrices of an export's GGUF files to Q8_0. `llama-quantize` refuses a vision tower."""

import sys
from pathlib import Path

import gguf


def write_q8(source: Path, out: Path) -> None:
    reader, q8 = gguf.GGUFReader(source), gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name != "general.architecture" and not name.startswith("GGUF."):
            writer.add_key_value(name, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        if tensor.data.ndim == 2 and "position" not in tensor.name:
            writer.add_tensor(tensor.name, gguf.quantize(tensor.data, q8), raw_dtype=q8)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    for file in list(Path(sys.argv[1]).glob("*.gguf")):
        write_q8(file, rounded := file.with_suffix(".q8"))
        rounded.replace(file)
