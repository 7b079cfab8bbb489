about: A primary ends while it is cut off and the cluster is restored. Its replicas are still notified before it restarts.
seed: 1
hosts: {"h1":"control","h3":"control","h4":"control"}
specs:
  - {"after_fence":"stay_off","crash_command":["crash"],"fence_probe":"1s","hold_for":"15s","kind":"Cluster","lease":"9s","placement":{"policy":"least_loaded"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h1"}
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h4"}
  - {"kind":"Service","name":"s0","needs":{"slots":"2"},"priority":2,"replicas":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk","params":{"demote":"stop","of":"{service}"}},"role":"promotable","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"batch":1,"canary":1,"deadline":"5s","healthy_for":"0s"},"takeover":"lease","topology":"promotable"}
script:
  - {"at":"4s","do":"cut","host":"h1"}
  - {"at":"4s","do":"restore","host":"h3"}
until: "27s"
heal: true
