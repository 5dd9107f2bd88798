tool_tests = tests/tool/known_answers.test tests/tool/memory_cap.test \
  tests/tool/safetensors.test
check_PROGRAMS += $(tool_tests)
tool_scripts = tests/tool/apply.sh tests/tool/commands.sh \
  tests/tool/manual.sh tests/tool/peers.sh tests/tool/quickstart.sh \
  tests/tool/tutorial.sh
TESTS += $(tool_tests) $(tool_scripts)
EXTRA_DIST += $(tool_scripts) tests/tool/common.sh tests/tool/scratch.h \
  tests/tool/vectors
