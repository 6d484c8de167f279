"""“Check at random”, and the next step."""

import json

import pytest
from scipy import stats

from scone_tf import FewShotClassifier
from scone_tf.review import summary
from tests.review.pictures import NAMES, write_photos
from tests.review.running import AUDITED, started


def answer(app, count=None, label=lambda image: NAMES[image["path"][0]]):
    """Answers the first so many, or all that wait."""
    images = app.images("audit")[:count]
    app.decide({image["id"]: label(image) for image in images}, "audit")
    return images


def test_an_audit_counts_the_answers_against_the_labels_as_they_were_drawn(
    photos, models, tmp_path
):
    with started(photos, models["public"]) as app:
        app.teach()
        assert app.state()["audit"] is None
        app.act("begin_audit")
        drawn = app.names("audit")
        assert app.act("begin_audit").json["change"] is None
        assert (app.names("audit"), len(drawn)) == (drawn, AUDITED)
        assert not {f"{letter}{n}" for letter in "bgr" for n in range(4)} & set(drawn)
        answer(app, 1, lambda _: "marten")
        answer(app, 1, lambda _: None)
        assert "accuracy" not in app.state()["audit"]
    with started(photos, models["public"]) as app:
        assert app.names("audit") == drawn[2:]
        answer(app)
        state, result = app.state(), json.loads(app.download("audit.json"))
        assert (state["audit"]["accuracy"][:5], state["audit"]["changed"]) == ("66.7%", 0)
        assert [result[name] for name in ("pile", "right", "skipped")] == [18, 4, 1]
        assert result["lacking_classes"] == ["marten"]
        low = min(right for right in range(19) if stats.hypergeom.sf(3, 18, right, 6) > 0.015)
        assert result["accuracy"]["low"] == pytest.approx(low / 18)
        assert "marten" not in {row["predicted"] for row in app.table()}
        (tmp_path / "saved").write_bytes(app.download("classifier.safetensors"))
        assert sum(dict(FewShotClassifier.load(tmp_path / "saved").report_.shots).values()) == 17

        assert app.act("begin_audit").json["change"] is None
        app.act("extend_audit")
        more = app.names("audit")
        assert len(more) == AUDITED
        assert not set(more) & set(drawn)
        (photos / f"{more[0]}.png").unlink()
    with started(photos, models["public"]) as app:
        answer(app)
        result = json.loads(app.download("audit.json"))
        assert [result[name] for name in ("checked", "right", "skipped")] == [12, 9, 2]
        app.act("release_answers")
        assert "marten" in app.session.settled().assessment.fitted.report.classes
        app.label("marten", *[name for name in app.names("unchecked") if name not in drawn][:2])
        state = app.state()
        assert state["audit"]["changed"] >= 2
        assert (state["audit"]["accuracy"][:5], state["audit_offer"]["type"]) == (
            "75.0%",
            "begin_audit",
        )


def test_the_steps_lead_to_an_export_whose_vouched_rows_are_marked(tmp_path, models, monkeypatch):
    monkeypatch.setattr(summary, "_LABELS_BEFORE_AN_AUDIT", 1)
    photos = write_photos(tmp_path / "photos", each=45)
    with started(photos, models["public"], audited=84) as app:
        steps = [app.state()["step"]["view"]]
        for step in (
            app.teach,
            lambda: app.label("red", "r9", why="next"),
            lambda: app.act("begin_audit"),
            lambda: answer(app),
        ):
            step()
            steps.append(app.state()["step"]["view"])
        assert steps == ["groups", "next", "audit", "audit", "export"]
        rows = app.table()
        assert {row["vouched"] for row in rows if row["labelled_by"] == "model"} == {"yes"}
        assert sum(row["vouched"] == "yes" for row in rows) == 3 * 45 - 13

        app.act("remove_class", **{"class": 3, "into": None, "seen": 99})
        assert {row["vouched"] for row in app.table()} == {""}
        assert app.state()["step"]["view"] == "next"
