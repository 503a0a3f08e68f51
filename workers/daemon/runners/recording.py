"""Answers a request for a video of a policy, and for its evaluation. Every error becomes the answer's problem."""

from triga.core import checkpoints
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import RecordAnswer, RecordRequest
from triga.workers.envs.errors import EnvError
from triga.workers.envs.user_code import imports
from triga.workers.policies import playback, render_support


def answer(request: RecordRequest, modules: list[str]) -> RecordAnswer:
    assert request.policy
    assert request.video
    spec = request.spec
    try:
        imports.import_code(request.code, modules)
        policy = checkpoints.load_weights(request.policy, "")
    except Exception as error:  # A user can upload any file as a policy.
        return RecordAnswer(problem=_explain(error, spec.env))
    try:  # This comes first, since MuJoCo chooses how to render when it is imported.
        recorded = playback.record_video(spec, policy, request.video)
    except Exception as error:
        recorded = RecordAnswer(problem=_explain(error, spec.env))
    if not request.evaluates:
        return recorded
    try:
        result = playback.evaluate_saved(spec, policy, spec.evaluation.episodes, None, {})
        return RecordAnswer(**recorded.model_dump() | {"eval_mean": result.metrics["eval/mean_reward"]})
    except Exception as error:
        return RecordAnswer(problem=_explain(error, spec.env))


def _explain(error: Exception, env_id: str) -> str:
    if not isinstance(error, BadInput | EnvError):
        return f"Recording raised {describe_exception(error)}"
    if render_support.is_render_mode_error(error):  # A factory has passed render_mode to a class that lacks it.
        return render_support.no_render_mode_message(env_id)
    return str(error).removeprefix("POLICY: ")  # That names an argument of `triga evaluate`.
