#!/usr/bin/env bash
# Real Octavia and Neutron API servers on 127.0.0.1, from Debian 12 packages.
#
#   up.sh up DIR     start (or reuse) and print KEY=VALUE lines; also in DIR/env
#   up.sh down DIR   stop; the databases stay, so a later "up" is quick
#
# Needs: apt-get install --no-install-recommends \
#          python3-octavia python3-neutron python3-pymysql mariadb-server curl jq openssl
#
# Three services: MariaDB (unix socket only), neutron-server, and one process holding
# Octavia's API and its amphora-v2 worker, joined by oslo.messaging's in-memory
# transport, so there is no broker. No Keystone, no data plane (noop drivers).
# There is no authentication: any local user can call these APIs. To Neutron a caller
# is an ordinary member of PROJECT_ID (or of the project in an X-Project-Id header);
# "X-Auth-Token: admin" makes it an admin. To Octavia every caller is an admin.
#
# Knobs, read on every worker job (they are this script's, not Octavia's):
#   DIR/delay   seconds a job waits before it starts = least length of PENDING_* (default 1)
#   DIR/fail    while this file exists, pushing config to the amphora raises an error
#   DIR/keep    while this file exists, releasing a deleted load balancer's VIP raises an error
#   DIR/hold/ID while this file exists, jobs that name the object ID do not start
#
# Neutron's policy lets the project 555...5 create floating IPs, and hides them from it.
set -euo pipefail

[ $# -eq 2 ] || { echo "usage: $0 up|down DIR" >&2; exit 2; }
DIR=$(realpath -m "$2")
PY=/usr/bin/python3 # Debian's own, not whichever is first on PATH
NEUTRON_PORT=${NEUTRON_PORT:-19696}
OCTAVIA_PORT=${OCTAVIA_PORT:-19876}
NEUTRON=http://127.0.0.1:$NEUTRON_PORT
OCTAVIA=http://127.0.0.1:$OCTAVIA_PORT
PROJECT=11111111111111111111111111111111
SOCK=$DIR/db.sock
export PATH=$PATH:/usr/sbin

die() { echo "$*" >&2; exit 1; }
api() { curl -q --noproxy '*' -fsS -m 60 -H 'Content-Type: application/json' -H 'X-Auth-Token: admin' "$@"; }
sql() { mariadb --no-defaults -S "$SOCK" -uroot -Nse "$1"; }

# A pid file holds "pid starttime", so a recycled pid is never taken for ours.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }
alive() {
  local pid t
  [ -f "$DIR/$1.pid" ] && read -r pid t <"$DIR/$1.pid" && [ -n "$t" ] && [ "$(born "$pid")" = "$t" ]
}
start() {
  local name=$1; shift
  alive "$name" && return
  setsid "$@" >>"$DIR/$name.log" 2>&1 </dev/null &
  echo "$! $(born $!)" >"$DIR/$name.pid"
}
stop() {
  local pid
  if alive "$1"; then
    read -r pid _ <"$DIR/$1.pid"
    kill -TERM -- "-$pid"
    for _ in $(seq 50); do alive "$1" || break; sleep 0.2; done
    kill -KILL -- "-$pid" 2>/dev/null || true
  fi
  rm -f "$DIR/$1.pid"
}
await() {
  local name=$1; shift
  for _ in $(seq 600); do
    alive "$name" || break
    "$@" >/dev/null 2>&1 && return
    sleep 0.3
  done
  tail -n 20 "$DIR/$name.log" >&2
  die "$name did not start; see $DIR/$name.log"
}
port_free() {
  alive "$1" || $PY -c 'import socket, sys
s = socket.socket(); s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
s.bind(("127.0.0.1", int(sys.argv[1])))' "$2" 2>/dev/null || die "port $2 is in use"
}

configure() {
  cat >"$DIR/neutron.conf" <<END
[DEFAULT]
bind_host = 127.0.0.1
bind_port = $NEUTRON_PORT
host = localhost
auth_strategy = noauth
core_plugin = ml2
service_plugins = router
transport_url = fake://
api_paste_config = $DIR/paste.ini
state_path = $DIR
api_workers = 2
rpc_workers = 0
rpc_state_report_workers = 0
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
dhcp_agent_notification = false
network_auto_schedule = false
router_auto_schedule = false
[database]
connection = mysql+pymysql://root@localhost/neutron?unix_socket=$SOCK
[oslo_concurrency]
lock_path = $DIR/lock
[oslo_messaging_notifications]
driver = noop
[ml2]
type_drivers = local
tenant_network_types = local
extension_drivers = port_security
[oslo_policy]
policy_file = $DIR/policy.yaml
END
  cat >"$DIR/policy.yaml" <<END
get_floatingip: rule:context_is_admin or (rule:owner and not project_id:${PROJECT//1/5})
END
  cat >"$DIR/paste.ini" <<END
[composite:neutron]
use = egg:Paste#urlmap
/: versions
/v2.0: api
[app:versions]
paste.app_factory = neutron.pecan_wsgi.app:versions_factory
[pipeline:api]
pipeline = ids errors caller context extensions v2
[filter:ids]
paste.filter_factory = oslo_middleware:RequestId.factory
[filter:errors]
paste.filter_factory = oslo_middleware:CatchErrors.factory
[filter:caller]
paste.filter_factory = caller:factory
[filter:context]
paste.filter_factory = neutron.auth:NeutronKeystoneContext.factory
[filter:extensions]
paste.filter_factory = neutron.api.extensions:plugin_aware_extension_middleware_factory
[app:v2]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
END
  cat >"$DIR/caller.py" <<END
def stamp(app):
    """Stand in for Keystone: say who the caller is."""
    def call(env, respond):
        admin = env.get("HTTP_X_AUTH_TOKEN") == "admin"
        env["HTTP_X_ROLES"] = "admin,member,reader" if admin else "member,reader"
        env["HTTP_X_USER_ID"] = "tester"
        env.setdefault("HTTP_X_PROJECT_ID", "$PROJECT")
        return app(env, respond)
    return call


def factory(_conf):
    return stamp
END
  cat >"$DIR/octavia.conf" <<END
[DEFAULT]
host = localhost
transport_url = fake://
[api_settings]
bind_host = 127.0.0.1
bind_port = $OCTAVIA_PORT
auth_strategy = noauth
enabled_provider_drivers = amphora:amphora
[database]
connection = mysql+pymysql://root@localhost/octavia?unix_socket=$SOCK
[oslo_messaging]
topic = octavia_prov
[oslo_messaging_notifications]
driver = noop
[controller_worker]
amphora_driver = amphora_noop_driver
compute_driver = compute_noop_driver
network_driver = network_noop_driver
image_driver = image_noop_driver
client_ca = $DIR/ca.pem
[certificates]
cert_manager = local_cert_manager
storage_path = $DIR
ca_certificate = $DIR/ca.pem
ca_private_key = $DIR/ca.key
END
  cat >"$DIR/run_octavia.py" <<'END'
import functools, os, socketserver, sys, time
from wsgiref import simple_server

import oslo_messaging
from oslo_config import cfg
from octavia.api import app

here = os.path.dirname(os.path.abspath(__file__))
wsgi = app.setup_app(argv=sys.argv)

import caller
from octavia.amphorae.drivers.noop_driver import driver
from octavia.common import constants, rpc
from octavia.controller.queue.v2 import endpoints
from octavia.network.drivers.noop_driver import driver as network_driver


def before(cls, name, hook):
    real = getattr(cls, name)

    @functools.wraps(real)
    def call(*args, **kwargs):
        hook(repr((args, kwargs)))
        return real(*args, **kwargs)
    setattr(cls, name, call)


def delay(job):
    while any(name in job for name in os.listdir(os.path.join(here, "hold"))):
        time.sleep(0.1)
    with open(os.path.join(here, "delay")) as f:
        time.sleep(float(f.read().strip() or 0))


def fail(knob, _job):
    if os.path.exists(os.path.join(here, knob)):
        raise RuntimeError("injected failure")


for name in list(vars(endpoints.Endpoints)):
    if name.startswith(("create_", "update_", "delete_", "batch_", "failover_")):
        before(endpoints.Endpoints, name, delay)
for name in ("update", "post_vip_plug"):
    before(driver.NoopAmphoraLoadBalancerDriver, name, functools.partial(fail, "fail"))
before(network_driver.NoopNetworkDriver, "deallocate_vip", functools.partial(fail, "keep"))

target = oslo_messaging.Target(topic=constants.TOPIC_AMPHORA_V2, server=cfg.CONF.host)
worker = rpc.get_server(target, [endpoints.Endpoints()])
worker.start()


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


api = cfg.CONF.api_settings
simple_server.make_server(api.bind_host, api.bind_port, caller.stamp(wsgi), Server).serve_forever()
END
  [ -f "$DIR/delay" ] || echo 1 >"$DIR/delay"
  [ -f "$DIR/ca.pem" ] || openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=test \
    -keyout "$DIR/ca.key" -out "$DIR/ca.pem" 2>/dev/null
}

# migrate NAME COMMAND...: an interrupted migration is redone from nothing.
migrate() {
  local name=$1; shift
  [ -f "$DIR/$name.migrated" ] && return
  sql "DROP DATABASE IF EXISTS $name; CREATE DATABASE $name CHARACTER SET utf8"
  "$@" >"$DIR/$name-migrate.log" 2>&1 || die "see $DIR/$name-migrate.log"
  touch "$DIR/$name.migrated"
}

# retry COMMAND...: a Neutron that has just started can answer 500. The command must be safe to repeat.
retry() {
  for _ in $(seq 5); do
    "$@" && return
    sleep 1
  done
  tail -n 40 "$DIR/neutron.log" >&2
  die "Neutron keeps failing: $*"
}

# ensure KIND NAME FIELDS: print the id of the named Neutron object, creating it if absent.
ensure() { retry find_or_create "$@"; }
find_or_create() {
  local id
  id=$(api "$NEUTRON/v2.0/$1s?name=$2" | jq -r ".$1s[0].id // empty") || return
  [ -n "$id" ] || id=$(api "$NEUTRON/v2.0/$1s" \
    -d "{\"$1\":{\"name\":\"$2\",\"project_id\":\"$PROJECT\"${3:+,$3}}}" | jq -er ".$1.id") || return
  echo "$id"
}
subnet() { ensure subnet "$1" "\"network_id\":\"$2\",\"cidr\":\"$3\",\"ip_version\":4,\"enable_dhcp\":false"; }

# connect ROUTER NETWORK SUBNET
connect() {
  api "$NEUTRON/v2.0/ports?device_id=$1&network_id=$2" | jq -e '.ports[0]' >/dev/null ||
    api -X PUT "$NEUTRON/v2.0/routers/$1/add_router_interface" -d "{\"subnet_id\":\"$3\"}" >/dev/null
}

up() {
  [ ${#SOCK} -lt 100 ] || die "DIR is too long for a unix socket path"
  mkdir -p "$DIR/lock" "$DIR/tmp" "$DIR/hold"
  port_free neutron "$NEUTRON_PORT"
  port_free octavia "$OCTAVIA_PORT"
  configure
  local db=(--no-defaults --datadir="$DIR/db" --tmpdir="$DIR/tmp" --user="$(id -un)")
  [ -d "$DIR/db/mysql" ] || mariadb-install-db "${db[@]}" --skip-test-db --skip-name-resolve \
    --auth-root-authentication-method=normal >"$DIR/db-install.log" 2>&1
  start db mariadbd "${db[@]}" --skip-networking --socket="$SOCK" --pid-file="$DIR/db/own.pid" \
    --innodb-flush-log-at-trx-commit=0 --debug-no-sync
  await db sql 'SELECT 1'

  migrate octavia $PY /usr/bin/octavia-db-manage --config-file "$DIR/octavia.conf" upgrade head &
  local job=$!
  migrate neutron $PY -c 'from neutron.db.migration.cli import main; main()' \
    --config-file "$DIR/neutron.conf" upgrade heads
  wait $job

  start neutron env PYTHONPATH="$DIR" $PY -c 'from neutron.cmd.eventlet.server import main; main()' --config-file "$DIR/neutron.conf"
  start octavia $PY "$DIR/run_octavia.py" --config-file "$DIR/octavia.conf"
  await neutron api "$NEUTRON/v2.0/networks"
  await octavia api "$OCTAVIA/v2/lbaas/loadbalancers"

  local ext tiny net sub router port1 port2
  ext=$(ensure network public '"router:external":true')
  subnet public "$ext" 203.0.113.0/24 >/dev/null
  tiny=$(ensure network tiny '"router:external":true') # five addresses, for exhaustion tests
  subnet tiny "$tiny" 192.0.2.0/29 >/dev/null
  net=$(ensure network private)
  sub=$(subnet private "$net" 10.0.0.0/24)
  router=$(ensure router router "\"external_gateway_info\":{\"network_id\":\"$ext\"}")
  retry connect "$router" "$net" "$sub"
  port1=$(ensure port port1 "\"network_id\":\"$net\"")
  port2=$(ensure port port2 "\"network_id\":\"$net\"")

  printf '%s\n' "NEUTRON_URL=$NEUTRON" "OCTAVIA_URL=$OCTAVIA" "PROJECT_ID=$PROJECT" \
    "EXTERNAL_NETWORK_ID=$ext" "TINY_EXTERNAL_NETWORK_ID=$tiny" "NETWORK_ID=$net" "SUBNET_ID=$sub" \
    "ROUTER_ID=$router" "PORT_ID=$port1" "PORT2_ID=$port2" | tee "$DIR/env"
}

case $1 in
  up) up ;;
  down) stop octavia; stop neutron; stop db; rm -f "$DIR/env" ;;
  *) die "usage: $0 up|down DIR" ;;
esac
