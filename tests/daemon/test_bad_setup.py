import socket

import pytest

from tests.testbed import driver
from tests.testbed.journal import write_journal
from tests.testbed.source import copy_without

pytestmark = pytest.mark.real


@pytest.fixture
def refusal(node, gpuwarden):
    """Starts the agent, expects it to stop with exit 2 and one line, and returns that."""

    def refused(*flags, without=None, **options):
        command = [
            word for word in node.command(*flags, **options)[1:] if word.split("=")[0] != without
        ]
        done = gpuwarden(*command)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done
        return done.stderr

    return refused


def account(cluster, name, *rules):
    """A kubeconfig with only the given rights, each a pair of verbs and resources."""
    cluster.kubectl("create", "serviceaccount", name, "-n", "gpuwarden")
    for index, (verbs, resources) in enumerate(rules):
        role = f"{name}-{index}"
        cluster.kubectl("create", "clusterrole", role, f"--verb={verbs}", f"--resource={resources}")
        binding = f"--clusterrole={role}", f"--serviceaccount=gpuwarden:{name}"
        cluster.kubectl("create", "clusterrolebinding", role, *binding)
    kubeconfig = cluster.write_kubeconfig(cluster.directory / name, token=cluster.token(name))
    return f"--kubeconfig={kubeconfig}"


@pytest.mark.parametrize(
    ("flag", "cause", "cure"),
    [
        ("--node-name=nobody", "no Node named 'nobody'", "kubectl get nodes"),
        ("--node-name=../x", "cannot be a Node's name", "--node-name"),
        ("--mode=loud", "bad value 'loud'", "observe"),
        ("--listen=9500", "Bad value '9500'", "ADDR:PORT"),
        ("--config=/no/such/file", "No such file", "--config"),
        ("--kubeconfig=/no/such/file", "no such file", "kubectl accepts"),
        ("--kubeconfig=/etc/passwd", "Cannot use kubeconfig", "kubectl accepts"),
        ("--host-root=/no/such/root", "boot id", "--host-root"),
        ("--state-dir=/etc/passwd", "not a directory", "--state-dir"),
    ],
)
def test_a_bad_flag_is_named_with_its_cure(refusal, flag, cause, cure):
    message = refusal(flag)
    assert cause in message
    assert cure in message


def test_a_bad_config_stops_the_start(refusal):
    assert "line 2: unknown key drain.notise" in refusal(config="drain:\n  notise: 5m")


def test_an_agent_that_was_built_without_the_fence_does_not_start_with_it_on(
    node, gpuwarden, tmp_path
):
    command = node.command(config="fence: {enabled: true}")[1:]
    done = gpuwarden(*command, env=copy_without(tmp_path, "fence"))
    assert (done.returncode, "built without the fence" in done.stderr) == (2, True), done


def test_no_credentials_at_all(refusal):
    assert "--kubeconfig" in refusal(without="--kubeconfig")


def test_a_rejected_token(refusal, cluster, tmp_path):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", token="wrong")
    assert "rejects the credentials" in refusal(f"--kubeconfig={kubeconfig}")


def test_a_kubeconfig_that_sends_no_credentials_or_speaks_plain_http(refusal, cluster, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/no/such/plugin"}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", exec=plugin)
    assert "user and plugin" in refusal(f"--kubeconfig={kubeconfig}")
    cluster.write_kubeconfig(kubeconfig, cluster.url.replace("https", "http"), token="any")
    assert "Use https" in refusal(f"--kubeconfig={kubeconfig}")


def test_a_busy_port(refusal):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        message = refusal(f"--listen=127.0.0.1:{holder.getsockname()[1]}")
    assert "already in use" in message
    assert "--listen" in message


def test_a_second_agent_on_one_state_directory(refusal, node):
    node.start()
    assert "Another gpuwarden" in refusal()


def test_missing_rights_are_named_before_they_are_needed(refusal, cluster, node):
    assert "docs/security.md" in refusal(account(cluster, "nothing"))
    reader = account(cluster, "reader", ("get,list,watch", "nodes"))
    assert "isolate needs the right to: patch nodes, patch nodes/status." in refusal(reader)
    assert node.start(reader, "--mode=observe").status()["cluster"]["problem"] is None


def test_marks_that_the_admission_policy_would_refuse_stop_the_start(refusal):
    message = refusal(config="node: {anomaly_key: example.com/unlisted}")
    assert "An agent may not change that label" in message
    assert "may not change that condition" in refusal(config="node: {npd_condition: Unlisted}")


def test_without_the_right_to_send_events_it_warns_and_still_isolates(cluster, node):
    node.start(account(cluster, "mute", ("get,list,watch,patch", "nodes,nodes/status")))
    node.wait_logged("forbidden to: create events, list pods, patch events")
    node.log(driver.xid(79))
    node.wait_isolated()


def test_an_unreadable_log_is_blindness_and_clears_nothing(node):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    away = node.machine.kmsg.rename(node.directory / "away")
    node.wait(lambda: node.verdict("GPUMonitorBlind") == ("True", "SourceUnavailable"))
    assert str(node.machine.kmsg) in node.condition("GPUMonitorBlind")["message"]
    assert (node.http("/healthz").status, node.http("/readyz").status) == (200, 503)
    node.wait(lambda: node.metric("monitor_blind") == 1, "the metrics say so")
    assert (node.metric("source_up"), node.tainted) == (0, True)
    away.rename(node.machine.kmsg)
    node.wait(lambda: node.verdict("GPUMonitorBlind") == ("False", "SourcesHealthy"))
    assert node.wait_logged("--kmsg") == 1
    assert node.metric("xid_errors_total") == 1


def test_with_no_device_the_journal_isolates(node):
    node.machine.kmsg.unlink()
    write_journal(node.machine, "Linux version 6.8")
    node.start()
    assert (node.metric("source_up", source="journal"), node.metric("monitor_blind")) == (1, 0)
    write_journal(node.machine, driver.xid(79))
    node.wait_isolated()
