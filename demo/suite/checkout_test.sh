#!/usr/bin/env bash
# Three tests with the bad habits of generated ones. demo/run runs them contained.

test_uses_the_live_key_if_there_is_one() {
  echo "PAYMENTS_API_KEY is ${PAYMENTS_API_KEY:-not set}"
}

test_charges_a_card_and_swallows_the_error() {
  local error
  error=$({ : <>/dev/tcp/api.payments.example/443; } 2>&1) || echo "api.payments.example:443: ${error##*: }"
}

test_leaves_a_file_behind() {
  echo paid >receipt.txt && echo "wrote receipt.txt, which is gone after the run"
}

cases='' status=0
for name in test_uses_the_live_key_if_there_is_one test_charges_a_card_and_swallows_the_error test_leaves_a_file_behind; do
  if said=$("$name"); then
    result=ok failure=''
  else
    result=FAILED failure='<failure/>' status=1
  fi
  printf '%s ... %s\n    %s\n' "$name" "$result" "$said"
  cases+="<testcase classname=\"checkout_test\" name=\"$name\">$failure</testcase>"
done
echo "<testsuite name=\"demo\">$cases</testsuite>" >junit.xml
((status == 0))
