"""Placing volumes: geometry in millimetres, resampling, and rigid registration by SimpleITK."""
