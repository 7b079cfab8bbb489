about: >-
  Shared holders overlap without end. After eight have passed the stop, no more do.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 1s, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 1100ms, do: {command: {stop: {service: db}}}}
  - {at: 1500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 2000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 2500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 3000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 3500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 4000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 4500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 5000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 5500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 6000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 6500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 7000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 7500ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
  - {at: 8000ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: false}], ttl: 1s}}}}
until: 10s
