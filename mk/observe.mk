# SPDX-License-Identifier: Apache-2.0
# Monitoring: the Wireshark dissector and the alert rules, and what checks them.

INSTALL_DATA += monitoring/sml.lua monitoring/sml-alerts.yml

# Tests skip without these. promtool comes with a server that `make test` should not bring along.
CI_PACKAGES += prometheus tshark
