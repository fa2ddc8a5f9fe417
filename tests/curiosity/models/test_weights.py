"""Moving a module's weights as arrays."""

from curiosity.models.weights import flatten_weights, load_flat_weights
from learner.state import export_state

from harness import assert_arrays_equal, make_noise_run


def test_flat_weights_contain_the_complete_agent_state():
    source, target = make_noise_run("surprise"), make_noise_run("surprise", seed=1)
    load_flat_weights(target.learner.agent, flatten_weights(source.learner.agent).numpy())
    assert_arrays_equal(export_state(source.learner), export_state(target.learner), "agent.")
