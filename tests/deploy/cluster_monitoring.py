"""Observes a job from the client host, through its log and the cluster's HTTP services."""

import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

from paths import REPOSITORY
from runs import QUICK_SETTINGS, format_flags, wait_until

TIMEOUT_SECONDS = 300
GRAFANA_DASHBOARD = json.loads((REPOSITORY / "deploy/grafana/boards/foray.json").read_text())


def make_train_args(group_count):
    """Return the `foray train` arguments of a run that continues until it is stopped."""
    env_settings = {"env": "CartPole-v1", "envs": 2 * group_count, "rollout.group_size": 2}
    return [
        "ppo",
        *format_flags(QUICK_SETTINGS | env_settings | {"out": "test-run", "steps": "1e9"}),
    ]


class SubmittedJob:
    def __init__(self, client, *command):
        self.process = client.start_process(*command, PYTHONUNBUFFERED="1")
        self.id = self.wait_for_log_match(r"Job '(\w+)' submitted")
        self.directory = Path(self.wait_for_log_match(r"Run directory: ([^,\s]+)"))

    @property
    def log(self):
        return self.process.log.read_text()

    def _wait_until(self, condition):
        def check_condition():
            has_exited = self.process.poll() is not None
            result = condition()
            assert result or not has_exited, self.log
            return result

        return wait_until(check_condition, TIMEOUT_SECONDS)

    def wait_for_log_match(self, pattern):
        return self._wait_until(lambda: re.findall(pattern, self.log))[-1]

    def wait_for_actors(self, count):
        self._wait_until(lambda: re.findall(r"Acting on (\d+) of", self.log)[-1:] == [str(count)])

    def wait_for_progress(self):
        metrics_path = self.directory / "metrics.jsonl"
        self._wait_until(metrics_path.exists)
        line_count = metrics_path.read_text().count("\n")
        self._wait_until(lambda: metrics_path.read_text().count("\n") > line_count + 1)


def get_json(host, url, token=None):
    """Request `url` from `host`, and return the decoded JSON."""
    request = urllib.request.Request(
        url, headers={"Authorization": f"Bearer {token}"} if token else {}
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with host.enter_network(), opener.open(request, timeout=60) as response:
        return json.load(response)


def assert_dashboard_has_data(host, prometheus_url):
    queries = [
        target["expr"] for panel in GRAFANA_DASHBOARD["panels"] for target in panel["targets"]
    ]
    assert set(re.findall(r"ray_\w+", json.dumps(GRAFANA_DASHBOARD))) == set(
        re.findall(r"ray_\w+", " ".join(queries))
    )

    def query_series(query):
        query_string = urllib.parse.urlencode({"query": query.replace("$run", ".*")})
        return get_json(host, f"{prometheus_url}/api/v1/query?{query_string}")["data"]["result"]

    for query in queries:
        print("Waiting for", query)
        labels = re.search(r"by \((.*?)\)", query)[1].split(", ")
        for series in wait_until(lambda query=query: query_series(query), 120):
            assert set(series["metric"]) == set(labels)
