import pytest

from scone_tf.encoding import presets
from scone_tf.system import runtime


def test_a_preset_is_a_model_at_a_size_unless_a_folder_has_its_name(models, monkeypatch, tmp_path):
    monkeypatch.setitem(presets.PRESETS, "fast", presets.Preset(str(models["public"]), 14))
    monkeypatch.chdir(tmp_path)
    assert presets.open_model("fast")[0].preprocessing.image_size == 14
    (tmp_path / "fast").symlink_to(models["public"])
    assert presets.open_model("fast")[0].preprocessing.image_size > 14


@pytest.mark.parametrize(
    ("has_bfloat16", "expected"),
    [(False, ["float32"] * 4), (True, ["bfloat16", "float32", "bfloat16", "float32"])],
)
def test_bfloat16_is_used_only_where_the_cpu_has_it(models, monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(presets, "_LEAST_WIDTH_FOR_BFLOAT16", 1)
    default, other = (presets.open_model(models["public"], head=x)[0] for x in ("auto", "means"))
    cases = [(default, "auto"), (other, "auto"), (other, "bfloat16"), (default, "float32")]
    assert [presets.precision_for(*case) for case in cases] == expected
