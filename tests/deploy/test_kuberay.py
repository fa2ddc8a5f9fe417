"""kuberay.yaml against Kubernetes' schemas and Ray's autoscaler. No package has KubeRay's CRD."""

import json
import re
import subprocess
from importlib.metadata import version

from hosts import find_program
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import validate_config
from ruamel.yaml import YAML

from paths import REPOSITORY

VOLUME_CLAIM, CLUSTER = YAML(typ="safe").load_all(REPOSITORY / "deploy/kuberay.yaml")
HEAD, (WORKERS,) = CLUSTER["spec"]["headGroupSpec"], CLUSTER["spec"]["workerGroupSpecs"]


def test_the_pods_and_the_volume_claim_match_the_kubernetes_schemas(tmp_path):
    def validate_objects(*objects):
        path = tmp_path / "objects.yaml"
        path.write_text("\n---\n".join(map(json.dumps, objects)))
        return subprocess.run([find_program("kubernetes-validate"), "--strict", path]).returncode

    pod_template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "node"}}
    assert (
        validate_objects(
            VOLUME_CLAIM,
            *(pod_template | {"template": group["template"]} for group in (HEAD, WORKERS)),
        )
        == 0
    )
    assert (
        validate_objects(pod_template | {"template": {"spec": {"containers": [], "volume": []}}})
        != 0
    )


def test_rays_autoscaler_reads_a_gpu_head_and_bounded_cpu_workers():
    config = _derive_autoscaling_config_from_ray_cr(
        CLUSTER | {"metadata": CLUSTER["metadata"] | {"namespace": "default"}}
    )
    validate_config(config)
    node_types = config["available_node_types"]
    head, workers = node_types[config["head_node_type"]], node_types[WORKERS["groupName"]]
    assert (head["resources"]["GPU"], head["resources"]["CPU"]) == (1, 2)
    assert (workers["min_workers"], workers["max_workers"]) == (0, 8)
    assert "GPU" not in workers["resources"]
    assert CLUSTER["spec"]["rayVersion"] == version("ray")
    assert CLUSTER["spec"]["authOptions"]["mode"] == "token"


def test_kuberays_options_reach_ray_through_the_start_script(network):
    host = network.client
    host.add_script("ray", 'printf "%s\\n" "$@" "$RAY_AUTH_MODE"')
    output = host.run_command(
        *HEAD["template"]["spec"]["containers"][0]["command"],
        FORAY_VENV=str(host.disk_directory),
        KUBERAY_GEN_RAY_START_CMD="""ray start --head  --block  --resources='{"a b": 1}' """,
    )
    assert output.splitlines()[0] == "start"
    assert output.splitlines()[-4:] == ["--head", "--block", '--resources={"a b": 1}', "token"]


def test_the_dashboard_listens_on_loopback(network):
    # The operator adds this default to rayStartParams, and Ray takes the last of repeated options.
    parameters = {"dashboard-host": "0.0.0.0"} | HEAD["rayStartParams"]
    options = " ".join(f"--{name}={value}" for name, value in parameters.items())
    host = network.client
    host.add_script("ray", 'printf "%s\\n" "$@"')
    output = host.run_command(
        *HEAD["template"]["spec"]["containers"][0]["command"],
        FORAY_VENV=str(host.disk_directory),
        KUBERAY_GEN_RAY_START_CMD=f"ray start --head {options}",
    )
    assert re.findall(r"--dashboard-host=(.*)", output)[-1] == "127.0.0.1"
