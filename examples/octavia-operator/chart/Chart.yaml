apiVersion: v2
name: octavia-operator
description: Gives each Service of type LoadBalancer an OpenStack load balancer and a floating IP
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
