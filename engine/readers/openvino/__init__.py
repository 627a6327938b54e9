"""The intermediate representation of OpenVINO."""
