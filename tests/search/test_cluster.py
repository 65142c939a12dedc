"""Joining a scheduler that asks for TLS keys, on loopback."""

import pytest
from distributed import LocalCluster

from cw_dnn.compute.cluster import open_cluster, tls_security
from cw_dnn.data.errors import InputError


def test_only_the_schedulers_own_keys_join_it(tmp_path, monkeypatch):
    monkeypatch.setattr("cw_dnn.compute.cluster._CONNECT_S", 1)
    local = "127.0.0.1"
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "host": local, "protocol": "tls://"}
    with LocalCluster(security=True, dashboard_address=f"{local}:0", **options) as running:
        address, keys = running.scheduler_address, running.security
        ca_file, cert, key = (tmp_path / name for name in ("ca", "cert", "key"))
        ca_file.write_text(keys.tls_ca_file)
        cert.write_text(keys.tls_client_cert)
        key.write_text(keys.tls_client_key)
        with pytest.raises(InputError, match="takes `tls_ca_file`"), open_cluster(None, address, 1):
            pass
        monkeypatch.undo()
        for security in (keys, tls_security(ca_file, cert, key)):
            with open_cluster(None, address, 1, security) as cluster:
                assert list(cluster.run(abs, [("label", (-2,))])) == [("label", 2)]
    with pytest.raises(InputError, match="Give readable PEM files"):
        tls_security(ca_file, cert, None)
    with pytest.raises(InputError, match="are for `scheduler`"), open_cluster(1, None, 1, keys):
        pass
