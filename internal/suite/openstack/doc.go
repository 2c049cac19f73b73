// Package openstack tests lbwait, fipalloc, their adapters and octavia-lb on real
// Octavia and Neutron, which up.sh starts on loopback from Debian's packages.
package openstack
