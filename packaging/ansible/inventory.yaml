# Each host joins under its name here, and at its `drover_address`, which defaults to `ansible_host`.
drover_control:
  hosts:
    h1: {ansible_host: 192.0.2.101}
    h2: {ansible_host: 192.0.2.102}
    h3: {ansible_host: 192.0.2.103}
drover_agents:
  hosts: {}
