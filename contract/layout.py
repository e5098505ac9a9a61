"""Where things are inside every sandbox, whatever its backend."""

WORKSPACE = "/workspace"
HOME = "/home/agent"
GUEST_BUNDLE = "/opt/pinfold/kit"  # read-only: the guest, and the providers' programs
PROGRAMS = f"{GUEST_BUNDLE}/programs"
LAYERS = "/opt/pinfold/layers"  # for each overlay, a folder with the layers that the guest looks at
AGENT = "/opt/pinfold/agent"  # read-only: the agent's binary

MODEL_PORT = 47801
EGRESS_PORT = 47802
OWN_PORTS = range(47801, 47804)  # those two, and the one where the guest of a pod listens
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
PLACEHOLDER_KEY = "pinfold-placeholder"
