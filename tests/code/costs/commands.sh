#!/bin/sh
for _ in $(seq 3000); do /bin/true; done
