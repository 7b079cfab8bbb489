about: >-
  web comes after db by way of app, which runs elsewhere. Nothing is marked as stopped, so both run
  again after the boot.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h4]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - {kind: Service, name: app, after: [db], placement: {hosts: [h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
  - {kind: Service, name: web, after: [app], placement: {hosts: [h4]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 3s, do: stop_daemon, host: controls, for: 25s}
  - {at: 4s, do: {driver: {action: stop, conduct: late}}, service: web, for: 1s}
  - {at: 4s, do: hand_over_alone, host: h4}
  - {at: 35s, do: power_off, host: h4, for: 1s}
until: 45s
