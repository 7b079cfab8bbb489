about: >-
  The grandchild of job 2 waits for job 1, so a child of job 1 fails rather than wait for job 2.
hosts: {h1: control}
specs: []
script:
  - {at: 1s, do: {submit: {operation: {lock: {claims: [{lock: name/c, exclusive: true}], ttl: 1m}}}}}
  - {at: 2s, do: {submit: {operation: {lock: {claims: [{lock: name/a, exclusive: true}], ttl: 1m}}}}}
  - {at: 3s, do: {submit: {operation: {lock: {claims: [{lock: name/b, exclusive: true}], ttl: 1m}}, filing: {parent: "2"}}}}
  - {at: 4s, do: {submit: {operation: {lock: {claims: [{lock: name/c, exclusive: true}], ttl: 1m}}, filing: {parent: "3"}}}}
  - {at: 5s, do: {submit: {operation: {lock: {claims: [{lock: name/a, exclusive: true}], ttl: 1m}}, filing: {parent: "1"}}}}
until: 7s
