- name: Install the package
  ansible.builtin.import_tasks: install.yaml

# All control hosts are asked, whatever --limit says, so that a second cluster is never founded.
- name: Ask which control hosts are members
  ansible.builtin.stat: {path: /var/lib/drover/host.json, get_checksum: false}
  delegate_to: "{{ item }}"
  loop: "{{ groups.drover_control }}"
  run_once: true
  register: drover_controls

- name: Choose the member that admits the others
  ansible.builtin.set_fact:
    drover_members: "{{ drover_controls.results | selectattr('stat.exists') | map(attribute='item') | list }}"

- name: Found the cluster
  ansible.builtin.command:
    argv: [drover, init, --name, "{{ inventory_hostname }}", --address, "{{ drover_address }}",
           --store, "{{ drover_store }}", --fail-after, "{{ drover_fail_after }}"]
    creates: /var/lib/drover/host.json
  when: drover_members == [] and inventory_hostname == groups.drover_control[0]

- name: Ask whether this host is a member
  ansible.builtin.stat: {path: /var/lib/drover/host.json, get_checksum: false}
  register: drover_state

- name: Start the members
  ansible.builtin.import_tasks: start.yaml
  when: drover_state.stat.exists

- name: Join the others
  when: not drover_state.stat.exists
  block:
    - name: Make a token
      ansible.builtin.command:
        argv: [drover, token, --role, "{{ drover_role }}"]
      delegate_to: "{{ (drover_members + groups.drover_control) | first }}"
      register: drover_token
      until: drover_token is success
      retries: 12
      changed_when: true
      no_log: true

    - name: Join
      ansible.builtin.command:
        argv: [drover, join, "-", --name, "{{ inventory_hostname }}", --address, "{{ drover_address }}"]
        stdin: "{{ drover_token.stdout }}"
        creates: /var/lib/drover/host.json
      no_log: true

    - name: Start the newcomers
      ansible.builtin.import_tasks: start.yaml

- name: Wait until the cluster shows this host as up
  ansible.builtin.command: drover status --json
  register: drover_status
  vars:
    drover_shown: "{{ drover_status.stdout | from_json }}"
  until: >-
    drover_status is success and drover_shown.cluster.quorum and
    inventory_hostname in drover_shown.hosts | selectattr('state', 'eq', 'up') | map(attribute='name')
  retries: 60
  changed_when: false
