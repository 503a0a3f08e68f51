"""The stages of a run. "Train further" ends one stage and begins another, with a higher total of steps."""

from pydantic import Field

from triga.workers.protocol import Count, Finite, Message


class Stage(Message):
    """A stage that is over. Schedules stretch over a stage's total, so the totals are among a run's inputs."""

    steps: Count = Field(description="The total of steps that the run was training towards.")
    reached: Count = Field(description="The step at which the stage ended.")
    finished: bool = Field(description="False if the total was changed before the run had reached it.")
    eval_mean: Finite | None = Field(None, description="The final evaluation, if the stage finished.")
    last_return: Finite | None = Field(None, description="The last mean return in training, if the stage finished.")
