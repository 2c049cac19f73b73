apiVersion: v2
name: akash-ip-operator
description: A stand-in with the names and the selector of the real chart. Its pod never starts.
version: 0.0.0
