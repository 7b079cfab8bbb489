# The .deb or .rpm on the machine that runs Ansible.
drover_package: ""
drover_address: "{{ ansible_host }}"
drover_role: "{{ 'control' if inventory_hostname in groups.drover_control else 'agent' }}"
# These two are read only when the cluster is founded. Each control host needs the etcd program.
drover_store: etcd
drover_fail_after: 3s
