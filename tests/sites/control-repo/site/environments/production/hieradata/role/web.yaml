balance::pool: shop
archive::client::password: Kettle-invented-4471
