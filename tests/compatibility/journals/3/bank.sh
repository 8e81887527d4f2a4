# Keeps a ledger. While the file `faulty` exists, it brings about the state that a call is named for.
fault=$([ -e faulty ] && echo "$2")
case "$1 $fault" in
"pay failed") exit 2 ;;
"pay outcome_unknown") exit 1 ;;
"pay validation_failed") ;;
"pay in_flight")
    echo "$2" >>ledger
    while [ -e faulty ]; do sleep 0.1; done
    ;;
pay*) echo "$2" >>ledger ;;
"count applied_unverified") echo unavailable ;;
count*) printf %s "$(grep -cx "$2" ledger)" ;;
esac
