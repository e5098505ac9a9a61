import pytest

import pinfold


async def test_a_job_refuses_a_blocking_client_by_name(tmp_path):
    with pytest.raises(pinfold.InvalidParams, match=r"async pinfold\.Client, not a SyncClient"):
        await pinfold.run_job(pinfold.SyncClient(tmp_path / "none.sock"), pinfold.Job(prompt="Go", agent="mock"))
