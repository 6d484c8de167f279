"""Runs the app in this process, as its command does."""

import contextlib
import csv
import hashlib
import io
import secrets

from absl import flags

from scone_tf.review import __main__ as review
from scone_tf.review import loading, server

ORIGIN = {"Origin": "http://localhost"}
AUDITED = 6


def opened(source, model, *more):
    review.define_flags(values := flags.FlagValues())
    values(["", f"--model={model}", *map(str, more)])
    return review.opened(values, [str(source)])


@contextlib.contextmanager
def started(source, model, *more, audited=AUDITED):
    with opened(source, model, *more) as session:
        loading.load(session)
        yield App(session, audited)


class App:
    """Makes the requests that the page makes. An image goes by its file's name, less `.png`."""

    def __init__(self, session, audited=AUDITED):
        self.session, self.root = session, session.pile.root
        self.client = server.create_app(session, "token", audited).test_client()

    def id(self, name):
        return hashlib.sha256((self.root / f"{name}.png").read_bytes()).hexdigest()

    def get(self, address):
        return self.client.get(f"/token/{address}")

    def post(self, name, /, **body):
        return self.client.post(f"/token/api/{name}", json=body, headers=ORIGIN)

    def act(self, kind, **body):
        return self.post(
            "action", **{"type": kind, "id": secrets.token_hex(8), "images": []} | body
        )

    def decide(self, labels, why="unchecked", rest=None):
        choices = {x: [self.session.store.labels.get(x), target] for x, target in labels.items()}
        done = self.act("decide", choices=choices, why=why, rest=rest).json
        assert done.get("skipped") == 0, done
        return done

    def label(self, target, *names, why="unchecked"):
        return self.decide({self.id(name): target for name in names}, why)

    def teach(self):
        for name in ("blue", "green", "red"):
            self.label(name, *(f"{name[0]}{number}" for number in range(4)))

    def state(self):
        self.session.settled()
        return self.get("api/state").json

    def view(self, view, subject="", start=0, anew=False):
        self.session.settled()
        return self.post(
            "view", view=view, subject=str(subject), start=start, shown=[], anew=anew
        ).json

    def images(self, view, subject="", **more):
        reply = self.view(view, subject, **more)
        ids = [image for section in reply["sheet"]["sections"] for image in section["ids"]]
        return [reply["images"][image] | {"id": image} for image in ids]

    def names(self, view, subject="", **more):
        return [image["path"].removesuffix(".png") for image in self.images(view, subject, **more)]

    def download(self, name):
        reply = self.get(f"export/{name}")
        assert reply.status_code == 200, reply.json
        return reply.data

    def table(self, name="labels.csv"):
        return list(csv.DictReader(io.StringIO(self.download(name).decode())))

    def own(self):
        """The person's labels in the exported table, by file name."""
        rows = (row for row in self.table() if row["labelled_by"] == "person")
        return {row["path"].rpartition("/")[2].partition(".")[0]: row["label"] for row in rows}
