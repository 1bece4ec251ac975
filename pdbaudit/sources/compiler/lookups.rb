require 'set'

# Tells pdbaudit the strings that Hiera gave the code, so that it can mask the secrets among them.
# An error or a file may quote a password that no parameter holds.
module Lookups
  @told = Set.new
  @untold = []

  # Notes each string in a value, with the nearest key that it stands under.
  def self.note(key, value, is_sensitive = false)
    case value
    when Puppet::Pops::Types::PSensitiveType::Sensitive then note(key, value.unwrap, true)
    when Hash then value.each { |inner_key, inner| note(inner_key, inner, is_sensitive) }
    when Array then value.each { |inner| note(key, inner, is_sensitive) }
    when String
      pair = [is_sensitive ? 'password' : key.to_s, value].map { |text| text.dup.force_encoding('UTF-8').scrub }
      @untold << pair if @told.add?(pair)
    end
  end

  def self.tell
    Channel.say('looked-up', @untold.shift(@untold.size))
  end

  Puppet::Pops::Lookup::LookupAdapter.prepend(Module.new do
    def lookup(key, *)
      super.tap { |value| Lookups.note(key, value) }
    end
  end)
end
