"""The other tests mean something only if the role is narrow and the switches work."""

import json
import subprocess

import pytest


def as_role(cluster, *arguments):
    command = [cluster.folder / "kubectl", "--kubeconfig", cluster.kubeconfig, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_daemon_acts_as_the_shipped_account_and_that_can_do_little(cluster, daemon):
    given = json.loads(daemon.config_file.read_text())["kubernetes"]["kubeconfig"]
    with open(given) as file:
        assert file.read() == cluster.kubeconfig.read_text()
    who = json.loads(as_role(cluster, "auth", "whoami", "--output", "json").stdout)["status"]["userInfo"]
    assert who["username"] == "system:serviceaccount:pinfold:pinfold"
    questions = ["create pods", "create pods --namespace default", "get secrets", "delete networkpolicies", "get nodes"]
    answers = [as_role(cluster, "auth", "can-i", *question.split()).stdout.strip() for question in questions]
    assert answers == ["yes", "no", "no", "no", "no"]


def test_the_policy_that_the_firewall_stands_in_for_is_the_shipped_one(cluster):
    policy = json.loads(cluster.kubectl("get", "networkpolicy", "deny-all", "--output", "json"))
    assert policy["spec"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


@pytest.mark.disturbs_cluster
def test_the_api_server_goes_and_comes_back(cluster):
    with cluster.api_down():
        assert "refused" in as_role(cluster, "get", "pods").stderr
    assert as_role(cluster, "get", "pods").returncode == 0
