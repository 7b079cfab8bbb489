about: >-
  Standby resources come first, are restarted on an idle host too, outlast a stop, and end with a
  shutdown.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3]}
    status: {hosts: [h2]}
    resources:
      - {name: link, standby: true, process: {command: [link]}}
      - {name: data, ocf: {agent: 'sim:disk'}}
script:
  - {at: 3s, do: crash_service, host: h3, resource: link}
  - {at: 5s, do: {command: {stop: {service: db}}}}
  - {at: 7s, do: {command: {shutdown: {service: db}}}}
  - {at: 9s, do: {command: {start: {service: db}}}}
  - {at: 11s, do: {command: {stop: {service: db}}}}
until: 13s
