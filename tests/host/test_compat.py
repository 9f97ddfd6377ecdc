"""The repairs for Python 3.14, which can be tried on any version."""

from types import SimpleNamespace

from fairseq.dataclass.utils import interpret_dc_type

from compat._fairseq_fsic_compat import _knowing_unions


def test_fairseq_gets_a_callable_type_for_an_optional_as_python_3_14_spells_it():
    utils = SimpleNamespace(interpret_dc_type=interpret_dc_type)
    _knowing_unions(lambda module: None, utils)
    found = map(utils.interpret_dc_type, [int | None, str | None, float])
    assert list(found) == [int, str, float]
