"""A concept's `direction` as a control vector: the GGUF file that llama.cpp adds to a block's output."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gguf import GGUFWriter

from trimtab.model.info import ModelInfo
from trimtab.steering.methods import direction
from trimtab.steering.statistics import Statistics


def control_vector(model: ModelInfo, statistics: Statistics) -> bytes:
    """The file's scale in llama.cpp is the method's strength. Its blocks are numbered as ours, from 0."""
    edit = direction(model.stream, statistics, 1)
    block = model.stream.outputs.index(model.editable.site_of(int(edit.units[0])))
    with TemporaryDirectory() as folder:
        writer = GGUFWriter(file := Path(folder, "vector.gguf"), "controlvector")
        writer.add_string("controlvector.model_hint", model.model_type)
        writer.add_int32("controlvector.layer_count", 1)
        writer.add_tensor(f"direction.{block}", edit.shift.numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return file.read_bytes()
