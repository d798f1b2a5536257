from lossd_service.cli import main

main()
