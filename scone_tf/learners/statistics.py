"""The modes of batch normalisation."""

import enum


class Statistics(enum.StrEnum):
    """Which moments batch norm uses. Gin and files know a mode by its text."""

    FROZEN = "frozen"  # The running statistics of pre-training.
    SUPPORT = "support"  # The support set's moments, for the queries too.
    BATCH = "batch"  # Each set's own moments, which is transductive.
    RUNNING = "running"  # Each set's own in training, and their running averages afterwards.
    RUNNING_JOINT = "running_joint"  # Likewise, but training takes both sets together.
    TASK = "task"  # TaskNorm: the support set's moments, pooled with each image's own.

    @property
    def updates_running(self) -> bool:
        return self in (Statistics.RUNNING, Statistics.RUNNING_JOINT)

    @property
    def needs_running(self) -> bool:
        return self is Statistics.FROZEN or self.updates_running

    def uses_running(self, training: bool) -> bool:
        return self is Statistics.FROZEN or (self.updates_running and not training)

    def queries_use_their_own(self, training: bool) -> bool:
        return self is Statistics.BATCH or (self.updates_running and training)
