{kind: Cluster, name: my cluster, fail_after: 2h, lease: 1s}
---
kind: Host
name: h1
labels: {a=b: c, d: "\t"}
location: {host: h1, rack: ""}
capacity: {"": 1}
fence:
  - agent: ../fence_x
    params: {action: reboot, a=b: c, passwd: "a\nb"}
    timeout: 0s
  - all: []
  - watchdog: {device: watchdog, timeout: 1500ms}
  - watchdog: {device: /dev/watchdog}
---
kind: Service
name: a
replicas: {min: 2, target: 1, max: 100001}
placement: {hosts: [h1, h1], per_host: 0}
after: [b, default/b]
resources:
  - name: one
    process: {command: [], env: {1A: "\0"}, user: -u, dir: here, log: {size: 0}}
    check: {interval: 0s, failures: 0, exec: [""], tcp: 5432, http: "https://x/"}
    timeout: {stop: 0s}
  - name: one
    ocf: {agent: "..:x", params: {a-b: c}}
  - name: data
    filesystem: {device: -o, mount: /srv/.., type: -t, options: [""]}
  - {name: v4, ip: {address: 0.0.0.0/0, interface: a/b}}
---
{kind: Service, name: b, topology: span, takeover: lease, stop_failure: fence, after: [a]}
---
{kind: Service, name: c, after: [c]}
---
kind: Cluster
