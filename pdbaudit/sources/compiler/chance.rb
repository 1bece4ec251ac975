require 'openssl'
require 'socket'

# Notices when a compile uses what the worker's fixed clock and seed do not govern: a command, the
# system's random numbers, or the network. Only then can a second compile give another catalog.
module Chance
  SOURCES = {
    Random => %i[urandom new_seed],
    OpenSSL::Random => %i[random_bytes],
    OpenSSL::PKey => %i[generate_key],
    OpenSSL::PKey::RSA => %i[new generate],
    Socket => %i[new],
    TCPSocket => %i[new open],
    UDPSocket => %i[new]
  }.freeze

  class << self
    attr_accessor :was_used
  end

  trap('CHLD') do
    next if Trace.about_this_machine?

    Chance.was_used = true
    Trace.unexplained_children += 1
  end
  SOURCES.each do |owner, names|
    owner.singleton_class.prepend(Module.new do
      names.select { |name| owner.respond_to?(name) }.each do |name|
        define_method(name) do |*arguments, &block|
          Chance.was_used = true
          super(*arguments, &block)
        end
        ruby2_keywords name
      end
    end)
  end

  # A catalog draws a random id before its compile, and so does the copy of it that the block makes.
  Puppet::Parser::Compiler.prepend(Module.new do
    def compile
      Chance.was_used = false
      super do |catalog|
        was_used = Chance.was_used
        yield(catalog).tap { Chance.was_used = was_used }
      end
    end
  end)
end
