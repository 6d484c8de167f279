import pytest

from scone_tf.core.errors import InputError
from scone_tf.encoding import presets
from scone_tf.system import runtime


def test_a_preset_is_a_model_at_a_size_unless_a_folder_has_its_name(models, monkeypatch, tmp_path):
    monkeypatch.setitem(presets.PRESETS, "fast", presets.Preset(str(models["public"]), 14))
    monkeypatch.chdir(tmp_path)
    assert presets.open_model("fast")[0].preprocessing.image_size == 14
    (tmp_path / "fast").symlink_to(models["public"])
    assert presets.open_model("fast")[0].preprocessing.image_size > 14


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_fewer_bits_are_used_only_where_they_pay(models, monkeypatch, has_bfloat16):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(presets, "_LEAST_WIDTH_FOR_FEWER_BITS", 1)
    default, other = (presets.open_model(models["public"], head=x)[0] for x in ("auto", "means"))
    halved = "bfloat16" if has_bfloat16 else "float32"
    cases = {
        (default, "auto"): "int8",
        (default, "auto", False): halved,
        (default, "float32"): "float32",
        (other, "auto"): "float32",
        (other, "bfloat16"): halved,
        (other, "int8"): "int8",
    }
    assert {case: presets.precision_for(*case) for case in cases} == cases
    with pytest.raises(InputError, match="int8 is for a vision transformer"):
        presets.precision_for(presets.open_model(models["scone"])[0], "int8")
