balance::pool: outlet
