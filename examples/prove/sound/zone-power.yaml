# A watchdog needs no power to prove that a host is off.
- kind: Host
  name: h1
  location: {zone: z1}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.11}}
    - {agent: fence_apc, params: {ip: 192.0.2.21, plug: 1}, location: {zone: z1}}
    - {watchdog: {device: /dev/watchdog}}
  status: {role: control}
- kind: Host
  name: h2
  location: {zone: z2}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.12}}
    - {agent: fence_apc, params: {ip: 192.0.2.22, plug: 1}, location: {zone: z2}}
    - {watchdog: {device: /dev/watchdog}}
  status: {role: control}
- kind: Host
  name: h3
  location: {zone: z3}
  fence:
    - {agent: fence_ipmilan, params: {ip: 192.0.2.13}}
    - {agent: fence_apc, params: {ip: 192.0.2.23, plug: 1}, location: {zone: z3}}
    - {watchdog: {device: /dev/watchdog}}
  status: {role: control}
- kind: Service
  name: db
  survive: [zone]
  resources: [{name: server, process: {command: [/usr/local/bin/db]}}]
