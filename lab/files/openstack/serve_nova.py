"""Usage: python3 serve_nova.py ADDRESS

Runs Nova's API, conductor and scheduler, and three compute services with its fake driver. They
share one process, since the transport that needs no broker reaches no other.
"""

# This must come before anything that it patches.
import nova.monkey_patch  # noqa: F401

# isort: split
import sys
import time
from pathlib import Path

from keystoneauth1 import exceptions, loading
from nova import conf, config, context, objects, service
from nova.cmd import manage
from oslo_log import log

HOSTS = ["v1", "v2", "v3"]


def make_databases() -> None:
    manage.ApiDbCommands().sync()
    cells = manage.CellV2Commands()
    cells.map_cell0("sqlite:////srv/nova-cell0.db")
    cells.create_cell("cell1", conf.CONF.database.connection, conf.CONF.transport_url)
    manage.DbCommands().sync()


def fill_catalog(address: str) -> None:
    login = loading.load_auth_from_conf_options(conf.CONF, "placement")
    session = loading.load_session_from_conf_options(conf.CONF, "placement", auth=login)
    keystone = f"http://{address}:5000/v3"
    while True:
        try:
            session.get_token()
            break
        except (exceptions.ConnectionError, exceptions.DiscoveryFailure):
            time.sleep(1)
    for kind, url in [("compute", f"{address}:8774/v2.1"), ("placement", f"{address}:8778")]:
        made = session.post(f"{keystone}/services", json={"service": {"type": kind}}).json()
        endpoint = {"interface": "public", "region_id": "one", "url": f"http://{url}"}
        endpoint["service_id"] = made["service"]["id"]
        session.post(f"{keystone}/endpoints", json={"endpoint": endpoint})


def main(address: str) -> None:
    config.parse_args(["nova"], default_config_files=["etc/nova.conf"])
    log.setup(conf.CONF, "nova")
    objects.register_all()
    make_databases()
    fill_catalog(address)
    for name in ["conductor", "scheduler"]:
        service.Service.create(binary=f"nova-{name}").start()
    for host in HOSTS:
        service.Service.create(binary="nova-compute", host=host).start()
    objects.host_mapping.discover_hosts(context.get_admin_context())
    api = service.WSGIService("osapi_compute")
    api.start()
    Path("ready").touch()
    api.wait()


main(sys.argv[1])
