require 'set'

# Tells pdbaudit the strings that Hiera gave the code, so that it can mask the secrets among them.
# An error or a file may quote a password that no parameter holds.
module Lookups
  @numbers = {} # pdbaudit remembers each string by its number
  @untold = []
  @used = Set.new

  # Notes each string in a value, with the keys that lead to it.
  def self.note(keys, value, is_sensitive = false)
    case value
    when Puppet::Pops::Types::PSensitiveType::Sensitive then note(keys, value.unwrap, true)
    when Hash then value.each { |key, inner| note([*keys, key.to_s], inner, is_sensitive) }
    when Array then value.each { |inner| note(keys, inner, is_sensitive) }
    when String, Integer
      path = [*keys, *('password' if is_sensitive), value.to_s].map { |text| text.dup.force_encoding('UTF-8').scrub }
      @untold << path unless @numbers.key?(path)
      @used << (@numbers[path] ||= @numbers.size)
    end
  end

  def self.tell
    Channel.say('looked-up', [@untold.shift(@untold.size), @used.to_a])
    @used.clear
  end

  Puppet::Pops::Lookup::LookupAdapter.prepend(Module.new do
    def lookup(key, *)
      super.tap { |value| Lookups.note([key.to_s], value) }
    end
  end)
end
