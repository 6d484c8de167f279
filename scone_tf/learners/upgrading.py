"""Brings the description in a stored model up to date, so that other code knows only today's."""

from typing import Any

# Settings that came after a part's first release, with the values that describe older models.
_LATER_SETTINGS: dict[str, dict[str, Any]] = {
    "LogShotConditioning": {"trained_shots": None},
    "ShotConditioning": {"trained_shots": None},
    "ViT": {"views": [], "family": "dinov2"},
}


def upgrade(description: Any) -> Any:
    """Maps a learner's `get_config` or a part's `describe`, of any release, to today's."""
    if isinstance(description, list):
        return [upgrade(item) for item in description]
    if not isinstance(description, dict):
        return description
    kind = str(description.get("kind"))
    fields = _LATER_SETTINGS.get(kind, {}) | {k: upgrade(v) for k, v in description.items()}
    if kind == "ViT":
        patch_weight = fields.pop("patch_weight", 0)
        if patch_weight and not fields["views"]:
            fields["views"] = [f"blend:{fields['depth']}:{patch_weight}"]
    return fields
