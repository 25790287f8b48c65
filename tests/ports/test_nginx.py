"""Debian's nginx in a sandbox, with worker processes."""

from support import thawbox

SCRIPT = r"""
mkdir -p /var/lib/nginx /var/log/nginx /tmp/site
head -c 3000000 /dev/urandom >/tmp/site/large
configure() {
    cat >/tmp/nginx.conf <<END
user nobody nogroup; worker_processes 3; pid /tmp/nginx.pid; error_log /tmp/errors warn;
events {}
http {
    access_log off; sendfile on; tcp_nopush on;
    server { listen 8080 reuseport; root /tmp/site; location /who { return 200 "$1 \$pid\n"; } }
    server { listen 8081; location / { proxy_pass http://127.0.0.1:8080; } }
}
END
}
configure first
nginx -c /tmp/nginx.conf
until [ "$(curl -sS localhost:8080/who >>/tmp/seen; sort -u /tmp/seen | wc -l)" = 3 ]; do :; done
curl -sS localhost:8081/large | cmp - /tmp/site/large && echo whole
configure second
nginx -c /tmp/nginx.conf -s reload
until curl -sS localhost:8081/who | grep -o second; do sleep 0.05; done
nginx -c /tmp/nginx.conf -s quit
while [ -e /tmp/nginx.pid ]; do sleep 0.05; done
grep -E 'alert|crit|emerg|error' /tmp/errors || echo quiet
"""


def test_each_worker_serves_and_the_master_reloads_and_quits():
    thawbox("build", "nginx", "--runtime", "none", "--with", "/usr/sbin/nginx", "--with", "curl")
    done = thawbox("run", "-T", "nginx", "--timeout", "120s", "bash", "-ec", SCRIPT)
    assert done.out == "whole\nsecond\nquiet\n"
