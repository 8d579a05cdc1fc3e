# SPDX-License-Identifier: Apache-2.0
# Example alerts for smld. List this file under rule_files, and call the scrape job "sml".
groups:
  - name: sml
    rules:
      - alert: SmlDaemonDown
        expr: up{job="sml"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: smld on {{ $labels.instance }} does not answer.
          description: Run `smlctl doctor` there.

      - alert: SmlLinkDown
        expr: sml_port_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The sml link of {{ $labels.instance }} is down.
          description: Check its cable and switch port.

      - alert: SmlAddressConflict
        expr: sml_port_address_conflict == 1
        labels: {severity: critical}
        annotations:
          summary: Another host uses the port.address of {{ $labels.instance }}.
          description: Give each port an address of its own.

      - alert: SmlLinkFlapping
        expr: increase(sml_port_link_changes_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: The sml link of {{ $labels.instance }} keeps going down.
          description: Check its cable and switch port.

      - alert: SmlPacketLoss
        expr: >-
          rate(sml_peer_retransmits_total[5m]) / rate(sml_peer_tx_packets_total[5m]) > 0.005
          and rate(sml_peer_tx_packets_total[5m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Packets from {{ $labels.instance }} to {{ $labels.peer }} are being lost.
          description: Run `smlctl group` on a host of the job to find the link.

      - alert: SmlNicDrops
        expr: rate(sml_nic_missed_total[5m]) / rate(sml_rx_packets_total[5m]) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The lcores of {{ $labels.instance }} do not keep up with the NIC.
          description: Give them CPUs of their own, or raise lcores.count.

      - alert: SmlLcoreSaturated
        expr: rate(sml_lcore_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Lcore {{ $labels.lcore }} of {{ $labels.instance }} is always busy.
          description: Raising lcores.count on every host may speed jobs up.

      # One user's groups borrow no more than 0.75.
      - alert: SmlBuffersNearlyLent
        expr: sml_pool_lent_buffers / sml_pool_lendable_buffers > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: smld on {{ $labels.instance }} is short of packet buffers, which slows its groups.
          description: Raise memory.buffers_mib.

      - alert: SmlGroupFailed
        expr: increase(sml_groups_failed_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: A group failed on {{ $labels.instance }}.
          description: Run `smlctl status` there for the cause.

      - alert: SmlLeftDraining
        expr: sml_draining == 1 and sml_groups == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: smld on {{ $labels.instance }} is idle and refuses jobs.
          description: Restart it, or run `smlctl resume`.

      # Needs metrics.groups = true.
      - alert: SmlJobStalled
        expr: max by (instance, group, id) (sml_rank_call_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.id }} on {{ $labels.instance }} has waited for five minutes.
          description: Run `smlctl group {{ $labels.id }}` there to see for whom.
