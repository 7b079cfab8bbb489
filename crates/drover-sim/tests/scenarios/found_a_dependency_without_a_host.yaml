about: A job ends when the span service that it waits for has no host.
seed: 35764
hosts: {"h3":"control"}
specs:
  - {"kind":"Service","name":"s2","placement":{"hosts":["h5","h4"]},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"topology":"span"}
  - {"after":["s2"],"kind":"Service","name":"s3","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","0"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"span"}
script:
  - {"at":"11s","do":{"command":{"start":{"service":"s3"}}}}
until: "37106ms"
heal: true

